# The writer of synthetic models, as objects for other programs and as a command.

SYNTH := $(call objects,$(filter-out %/main.c,$(wildcard bench/synth/*.c)))

$(BUILD)/sluice-synth: $(call objects,bench/synth/main.c) $(SYNTH) $(CORE)
	$(call link)

test-tools: $(BUILD)/sluice-synth
$(SIM)/host_test: $(SYNTH)
