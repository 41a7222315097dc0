# `make torture FAULTS=1000 SEED=7` crashes and starves two syncs. `make test` has a short run.

FAULTS ?= 1000

.PHONY: torture
torture:
	+@$(call prepare,test,all)
	$(HARNESS) -m torture --faults $(FAULTS) $(if $(SEED),--seed $(SEED)) $(if $(JOBS),--jobs $(JOBS))
