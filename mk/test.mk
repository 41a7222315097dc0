# The three test suites. Each starts the servers it needs and removes them afterwards.

# Debian's own Python, which is the one that sees Debian's pytest and psycopg2.
SYSTEM_PYTHON ?= /usr/bin/python3
HARNESS = PYTHONPATH=test PG_CONFIG='$(PG_CONFIG)' $(SYSTEM_PYTHON)
PYTEST_ARGS ?= -n 2
REPORTS = $(PG_BUILD)/reports

# pg_regress finds the emulator through the environment. It is put just before the program,
# because some versions of PGXS begin this command with an echo.
pg_regress_installcheck := $(patsubst %/pg_regress,scripts/with-emulator $(EMULATOR) %/pg_regress,\
	$(pg_regress_installcheck))
installcheck: $(EMULATOR)

# Installs the packages for a job, then builds in a new make, which can see a new PostgreSQL.
prepare = PG_CONFIG='$(PG_CONFIG)' scripts/install-packages $(1) && \
	echo 'Building; the first time takes a few minutes.' && \
	$(MAKE) -s $(if $(findstring -j,$(MAKEFLAGS)),,-j$(shell nproc)) $(2)

.PHONY: test test-regress test-unit test-integration test-slow

test:
	+@$(call prepare,test,all $(UNIT_TESTS))
	@$(MAKE) -s -j1 --keep-going test-regress test-unit test-integration

test-regress: all
	@mkdir -p $(REPORTS)
	bash -o pipefail -c "$(HARNESS) -m harness.regress | tee $(REPORTS)/regress.txt"

test-unit: $(UNIT_TESTS) $(EMULATOR)
	DATAHUB_EMULATOR=$(EMULATOR) $(UNIT_TESTS) --gtest_brief=1 --gtest_output=xml:$(REPORTS)/unit.xml

test-integration: all
	$(HARNESS) -m pytest -q -m 'not slow' --junitxml=$(REPORTS)/integration.xml $(PYTEST_ARGS)

test-slow: all
	$(HARNESS) -m pytest -q -m slow --junitxml=$(REPORTS)/slow.xml $(PYTEST_ARGS)
