# QUICK=1 compiles the server's objects unoptimized, with the standard library precompiled.

PRECOMPILED := $(BUILD)/precompiled.hpp
PRECOMPILED_HEADERS := algorithm array chrono cstdint deque functional map memory optional set span \
	string string_view unordered_map unordered_set utility variant vector fmt/format.h
quick_flags = -O0 -g0 -include $(1) -fpch-preprocess

# ccache otherwise leaves alone whatever uses a precompiled header.
export CCACHE_SLOPPINESS ?= pch_defines,time_macros,include_file_mtime,include_file_ctime

$(PRECOMPILED).gch: mk/quick.mk
	@mkdir -p $(@D)
	printf '#include <%s>\n' $(PRECOMPILED_HEADERS) > $(PRECOMPILED)
	$(COMPILE) -O0 -g0 -x c++-header -c $(PRECOMPILED) -o $@

ifeq ($(QUICK),1)
$(SERVER_OBJECTS): SERVER_CXXFLAGS = $(call quick_flags,$(PRECOMPILED))
$(SERVER_OBJECTS): | $(PRECOMPILED).gch
endif
