# `make lint` runs every linter. `make tidy FILES='src/fdw/*.cpp'` tidies some files only.

project_files = $(shell find $(wildcard include src emulator test bench demo scripts .ci) \
	-type f $(1) | sort)
CPP_FILES = $(call project_files,-name '*.[ch]pp')
PYTHON_FILES = $(call project_files,-name '*.py')
TYPED_FILES = $(filter-out test/integration/% test/packaging/% test/release/%,$(PYTHON_FILES))
SHELL_FILES = $(shell grep -lE '^.!/bin/(ba)?sh' $(call project_files,-perm -u+x))

LINTERS = lint-format lint-layout lint-flake8 lint-mypy lint-shell tidy
.PHONY: lint format $(LINTERS)

lint: $(LINTERS)

format:
	clang-format -i $(or $(FILES),$(CPP_FILES))

lint-format:
	@clang-format --dry-run --Werror $(CPP_FILES)

lint-layout:
	@scripts/check_layout.py

lint-flake8:
	@flake8 $(PYTHON_FILES)

lint-mypy:
	@mypy --no-error-summary $(TYPED_FILES)

lint-shell:
	@shellcheck $(SHELL_FILES)

tidy: $(addprefix tidy/,$(filter %.cpp,$(or $(wildcard $(FILES)),$(CPP_FILES))))

tidy/%: FORCE
	@scripts/tidy $* -std=c++20 -Iinclude $(SERVER_FLAGS) $(EMULATOR_FLAGS) $(VERSION_FLAGS)
