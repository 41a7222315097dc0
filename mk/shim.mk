# The library with which test_sync_out_of_memory.py makes allocations fail.

ALLOCATION_SHIM := $(PG_BUILD)/failing_allocations.so

# Lazy binding lets programs other than the server load it.
$(ALLOCATION_SHIM): test/shim/failing_allocations.cpp
	@mkdir -p $(@D)
	$(COMPILE) $(SERVER_FLAGS) -shared -Wl,-z,lazy -o $@ $<

.PHONY: install-shim
install-shim: $(ALLOCATION_SHIM)
	$(INSTALL_SHLIB) $< '$(DESTDIR)$(pkglibdir)/'
