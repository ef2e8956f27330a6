# `make bench` measures the CPU kernels against this machine's ceilings; docs/performance.md has more.

BENCH_FLAGS ?= --json $(BUILD)/kernels-bench.json
KERNELS_BENCH_OBJECTS := $(call objects,$(filter-out %/loops.c,$(wildcard bench/kernels/*.c))) \
	$(CPU_ISAS:%=$(BUILD)/obj/bench/kernels/loops.%.o)

$(BUILD)/kernels-bench: $(KERNELS_BENCH_OBJECTS) $(CORE)
	$(call link)

test-tools: $(BUILD)/kernels-bench

.PHONY: bench
bench: $(BUILD)/kernels-bench
	$< $(BENCH_FLAGS)
