# libFuzzer under AddressSanitizer and UBSan, on every test/fuzz/*_fuzzer.cpp.

FUZZ_CXX ?= $(shell command -v ccache) clang++
FUZZ_SECONDS ?= 600
FUZZ_RUNS ?= 100000
FUZZ_BUILD := $(BUILD)/fuzz
FUZZ_FLAGS := -std=c++20 -O1 -g1 -fsanitize=address,undefined -fno-sanitize-recover=all

# The parts of the client that need no network.
FUZZED_SOURCES := $(wildcard src/client/decode*.cpp src/client/encode*.cpp) \
	$(patsubst %,src/client/%.cpp,array compression credentials error frame json layout metadata \
		outbox page page_buffer refusal sequencer settings text topic) test/unit/client_wire.cpp
FUZZED_OBJECTS := $(FUZZED_SOURCES:%.cpp=$(FUZZ_BUILD)/%.o)
FUZZERS := $(patsubst test/fuzz/%.cpp,$(FUZZ_BUILD)/%,$(wildcard test/fuzz/*_fuzzer.cpp))

$(FUZZ_BUILD)/%.o: %.cpp
	@mkdir -p $(@D)
	$(FUZZ_CXX) $(FUZZ_FLAGS) -Iinclude -fsanitize=fuzzer-no-link -MMD -MP -c $< -o $@

$(FUZZERS): $(FUZZ_BUILD)/%: $(FUZZ_BUILD)/test/fuzz/%.o $(FUZZED_OBJECTS)
	$(FUZZ_CXX) $(FUZZ_FLAGS) -fsanitize=fuzzer -o $@ $^ $(CODEC_LIBS)

$(FUZZ_BUILD)/seeds: $(FUZZ_BUILD)/test/fuzz/seeds.o $(FUZZED_OBJECTS)
	$(FUZZ_CXX) $(FUZZ_FLAGS) -o $@ $^ $(CODEC_LIBS)

.PHONY: fuzz fuzz-quick

# Goes on from the inputs that earlier runs found.
fuzz: $(FUZZERS) $(FUZZ_BUILD)/seeds
	scripts/fuzz $(FUZZ_BUILD) $(FUZZ_BUILD)/corpus -max_total_time=$(FUZZ_SECONDS)

fuzz-quick: $(FUZZERS) $(FUZZ_BUILD)/seeds
	rm -rf $(FUZZ_BUILD)/quick-corpus
	scripts/fuzz $(FUZZ_BUILD) $(FUZZ_BUILD)/quick-corpus -seed=1 -runs=$(FUZZ_RUNS)

-include $(wildcard $(FUZZ_BUILD)/*/*/*.d)
