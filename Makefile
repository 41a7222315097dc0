# make && make install && make installcheck, as for any extension. See docs/development.md.

PG_CONFIG ?= pg_config
CXXFLAGS ?= -O2 -g1
BUILD ?= build
ifeq ($(origin CXX),default)
CXX := $(if $(shell command -v ccache),ccache) g++
endif

EXTVERSION := $(shell sed -n "s/^default_version = '\(.*\)'/\1/p" datahub_fdw.control)
PGXS := $(wildcard $(shell $(PG_CONFIG) --pgxs 2>/dev/null))
PG_MAJOR := $(shell $(PG_CONFIG) --version 2>/dev/null | sed 's/[^0-9]*\([0-9]*\).*/\1/')
PG_CASSERT := $(if $(findstring --enable-cassert,$(shell $(PG_CONFIG) --configure 2>/dev/null)),-cassert)
PG_BUILD := $(BUILD)/pg$(PG_MAJOR)$(PG_CASSERT)

# Fixed before PGXS replaces CXX and the flags with those of the machine that built the server.
WARNINGS := -Wall -Wextra $(if $(filter 1,$(WERROR)),-Werror)
BASE_FLAGS := -std=c++20 -Iinclude -pthread -fPIC -fvisibility=hidden -fvisibility-inlines-hidden \
	-fstack-protector-strong $(WARNINGS) $(CPPFLAGS)
COMPILE := $(CXX) $(BASE_FLAGS) $(CXXFLAGS)
LINK := $(CXX) -pthread $(CXXFLAGS) $(LDFLAGS) -Wl,--as-needed

# PostgreSQL's headers rely on both -f options.
SERVER_FLAGS = -isystem $(includedir_server) -D_GNU_SOURCE -fno-strict-aliasing -fwrapv
EMULATOR_FLAGS = -iquote emulator $(shell pkg-config --cflags cpp-httplib)
VERSION_FLAGS = -DDATAHUB_FDW_VERSION='"$(EXTVERSION)"'
CODEC_LIBS = -lcrypto -llz4 -lzstd -lz -lisal -lfmt
CLIENT_LIBS = -lcurl $(CODEC_LIBS)

sources = $(sort $(shell find $(1) -name '*.cpp' 2>/dev/null))
PORTABLE_SOURCES := $(call sources,src/client src/stream)
SERVER_SOURCES := $(filter-out $(PORTABLE_SOURCES),$(call sources,src))
EMULATOR_SOURCES := $(call sources,emulator)
UNIT_SOURCES := $(call sources,test/unit)

# Only the server's objects see PostgreSQL's headers; the rest serve every major version.
PORTABLE_OBJECTS := $(PORTABLE_SOURCES:%.cpp=$(BUILD)/%.o)
SERVER_OBJECTS := $(SERVER_SOURCES:%.cpp=$(PG_BUILD)/%.o)
EMULATOR_OBJECTS := $(EMULATOR_SOURCES:%.cpp=$(BUILD)/%.o)
UNIT_OBJECTS := $(UNIT_SOURCES:%.cpp=$(BUILD)/%.o)

EMULATOR := $(BUILD)/datahub-emulator
UNIT_TESTS := $(BUILD)/unit-tests
SCRIPT_PARTS := $(sort $(wildcard extension/*/*.sql))

EXTENSION = datahub_fdw
MODULES = $(PG_BUILD)/datahub_fdw
DATA_built = $(patsubst extension/%/,$(BUILD)/datahub_fdw--%.sql,$(sort $(dir $(SCRIPT_PARTS))))
SCRIPTS_built = $(EMULATOR)
REGRESS = $(sort $(basename $(notdir $(wildcard sql/*.sql))))
REGRESS_OPTS = --encoding=UTF8 --no-locale --load-extension=datahub_fdw
EXTRA_CLEAN = $(BUILD)
override with_llvm = no

.DEFAULT_GOAL := all
ifdef PGXS
include $(PGXS)
else
# `make demo` and `make test` must get by without PGXS: they are what installs it.
all install installcheck:
	$(error PostgreSQL's server headers were not found: set PG_CONFIG, or run `make demo`)
endif

$(PG_BUILD)/%.o: %.cpp
	@mkdir -p $(@D)
	$(COMPILE) $(SERVER_FLAGS) $(SERVER_CXXFLAGS) $(OBJECT_FLAGS) -MMD -MP -c $< -o $@

$(BUILD)/%.o: %.cpp
	@mkdir -p $(@D)
	$(COMPILE) $(OBJECT_FLAGS) -MMD -MP -c $< -o $@

$(EMULATOR_OBJECTS): OBJECT_FLAGS = $(EMULATOR_FLAGS)
$(PG_BUILD)/src/module.o: OBJECT_FLAGS = $(VERSION_FLAGS)
$(PG_BUILD)/src/module.o: datahub_fdw.control

# Changes when a file comes or goes, so that nothing of a removed one stays in a product.
INPUTS := $(PORTABLE_SOURCES) $(SERVER_SOURCES) $(EMULATOR_SOURCES) $(UNIT_SOURCES) $(SCRIPT_PARTS)
$(BUILD)/inputs: FORCE
	@mkdir -p $(@D)
	@echo $(INPUTS) | cmp -s - $@ || echo $(INPUTS) > $@

$(MODULES).so: $(SERVER_OBJECTS) $(PORTABLE_OBJECTS) $(BUILD)/inputs
	@mkdir -p $(@D)
	$(LINK) -shared -Wl,-z,relro,-z,now -o $@ $(filter %.o,$^) $(CLIENT_LIBS)

$(EMULATOR): $(EMULATOR_OBJECTS) $(BUILD)/inputs
	$(LINK) -o $@ $(EMULATOR_OBJECTS) $(shell pkg-config --libs cpp-httplib) -lssl $(CODEC_LIBS)

$(UNIT_TESTS): $(UNIT_OBJECTS) $(PORTABLE_OBJECTS) $(BUILD)/inputs
	$(LINK) -o $@ $(filter %.o,$^) -lgtest_main -lgmock -lgtest $(CLIENT_LIBS)

# A folder such as extension/1.0 or extension/1.0--1.1 becomes one script.
$(BUILD)/datahub_fdw--%.sql: $(SCRIPT_PARTS) $(BUILD)/inputs
	awk 'FNR == 1 && NR > 1 { print "" } { print }' $(filter extension/$*/%,$^) > $@

.PHONY: FORCE
-include $(patsubst %.o,%.d,$(PORTABLE_OBJECTS) $(SERVER_OBJECTS) $(EMULATOR_OBJECTS) $(UNIT_OBJECTS))
include $(wildcard mk/*.mk)
