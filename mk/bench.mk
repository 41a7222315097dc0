# make bench BENCH='scan append --rows 100000 --rounds 1'; BENCH=--help lists the cases.

.PHONY: bench

bench:
	+@$(call prepare,test,all)
	@$(HARNESS) -m bench $(BENCH)
