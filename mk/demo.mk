.PHONY: demo demo-shell

demo demo-shell:
	+@$(call prepare,demo,all)
	@$(HARNESS) -m harness.demo $(if $(filter demo-shell,$@),--shell)
