# The CPU backend. The sources in simd/ are compiled once for each instruction set.

CPU_ISAS := portable
ifneq ($(filter x86_64-%,$(shell $(CC) -dumpmachine 2>/dev/null)),)
CPU_ISAS += avx2 avx512
endif

ISA_FLAGS_avx2 := -DISA_AVX2 -mavx2 -mfma -mf16c
ISA_FLAGS_avx512 := -DISA_AVX512 -mavx512f -mavx512bw -mavx512dq -mavx512vl -mavx512vnni -mfma -mf16c

CORE_OBJECTS += $(call objects,$(wildcard kernels/cpu/*.c))

# The kernels need -O3 to unroll and vectorise; under sanitizers that would only slow the build.
define isa_rules
CORE_OBJECTS += $(patsubst %.c,$(BUILD)/obj/%.$(1).o,$(wildcard kernels/cpu/simd/*.c))
$(BUILD)/obj/%.$(1).o: %.c
	@mkdir -p $$(@D)
	@echo "  CC    $$< ($(1))"
	@$$(CC) $$(C_FLAGS) $(if $(SANITIZE),-O1,-O3) $(ISA_FLAGS_$(1)) -MMD -MP -c $$< -o $$@
endef
$(foreach isa,$(CPU_ISAS),$(eval $(call isa_rules,$(isa))))
