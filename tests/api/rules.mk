# The daemon with paced_backend.c in the place of CUDA.
$(BUILD)/tests/sluice-paced: $(call objects,server/main.c tests/api/paced_backend.c) $(CORE)
	$(call link)

test-tools: $(BUILD)/tests/sluice-paced
