# `make deb` and `make dist` leave their products in $(BUILD)/dist.

PACKAGES = $(BUILD)/dist
ARCHIVE = $(PACKAGES)/datahub_fdw-$(shell sed -n 's/^  "version": "\(.*\)",/\1/p' META.json)

.PHONY: deb dist test-packages

deb:
	+@$(call prepare,package,all)
	+scripts/build-deb '$(PG_CONFIG)' $(EXTVERSION) $(PACKAGES)

# What is committed, not what is in the working tree.
dist:
	@mkdir -p $(PACKAGES)
	git archive --format=zip --prefix=$(notdir $(ARCHIVE))/ --output=$(ARCHIVE).zip HEAD

test-packages: deb dist
	PACKAGES=$(PACKAGES) $(HARNESS) -m pytest -q --junitxml=$(REPORTS)/packages.xml test/packaging
