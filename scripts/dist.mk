# `make gpu-check` and `make dist`; docs/gpu-check.md describes both.

include bench/synth/rules.mk

GPU_CHECK := $(call objects,$(wildcard tests/gpu/*.c)) $(OP_CASES) $(SYNTH)

$(BUILD)/sluice-gpu-check: $(GPU_CHECK) $(CUDA_OBJECTS) $(CORE)
	$(call link,$(CUDA_LIBRARIES))

$(SIM)/sluice-gpu-check: $(GPU_CHECK) $(SIM_BACKEND) $(CORE)
	$(call link,$(SIM_LIBRARIES))

.PHONY: gpu-check dist dist-bundle
gpu-check: $(BUILD)/sluice-gpu-check
	@mkdir -p bench/results
	@$< --report $(BUILD)/gpu-check.json --keep bench/results $(ARGS)

BUNDLE := $(BUILD)/dist/sluice
BUNDLED := $(addprefix $(BUILD)/dist-bin/,sluice sluice-gpu-check sluice-synth)
# Only the old kind of run path also covers the libraries that libraries need.
BUNDLE_FLAGS := -Wl,--strip-debug,--disable-new-dtags,-rpath,'$$ORIGIN/../lib'
GLIBC_LIBRARIES := ld-linux.*|lib(c|m|dl|rt|pthread|resolv)\.so.*

$(BUILD)/dist-bin/sluice: $(call objects,server/main.c)
$(BUILD)/dist-bin/sluice-gpu-check: $(GPU_CHECK)
$(BUILD)/dist-bin/sluice-synth: $(call objects,bench/synth/main.c) $(SYNTH)
$(filter-out %-synth,$(BUNDLED)): $(CUDA_OBJECTS)
$(BUNDLED): $(CORE)
	$(call link,$(BUNDLE_FLAGS) $(CUDA_LIBRARIES))

dist:
	@$(MAKE) dist-bundle CUDA_ARCHS='$(or $(CUDA_ARCHS),all)'

dist-bundle: $(BUNDLED)
	@rm -rf $(BUILD)/dist
	@mkdir -p $(BUNDLE)/bin $(BUNDLE)/lib
	@cp $^ $(BUNDLE)/bin
	@cp -r docs config systemd $(BUNDLE)
	@ldd $^ | awk '$$2 == "=>" && $$1 !~ /^($(GLIBC_LIBRARIES))$$/ { print $$3 }' | sort -u | \
		xargs cp -L -t $(BUNDLE)/lib
	@tar -C $(BUILD)/dist -czf $(BUNDLE).tar.gz sluice
	@du -sh $(BUNDLE) $(BUNDLE).tar.gz
