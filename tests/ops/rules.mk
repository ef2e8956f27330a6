# The op cases as a library. A program that runs them names $(OP_CASES) as a prerequisite.

OP_CASES := $(call objects,$(wildcard tests/ops/*.c))

$(BUILD)/tests/unit/cpu_ops_test $(BUILD)/tests/unit/op_cases_test: $(OP_CASES)
