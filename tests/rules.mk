# Each tests/unit/NAME_test.c is one Check program; `make unit-NAME` runs it alone.
# Each tests/tools/NAME.c is a small program through which the Python tests reach one module.

UNITS := $(patsubst tests/unit/%_test.c,%,$(wildcard tests/unit/*_test.c))
TEST_TOOLS := $(patsubst %.c,$(BUILD)/%,$(wildcard tests/tools/*.c))
TEST_SUPPORT := $(BUILD)/libsupport.a
CHECK_LIBRARIES = $(shell pkg-config --libs check)

$(TEST_SUPPORT): $(call objects,$(wildcard tests/support/*.c))
	@rm -f $@
	@$(AR) qcsT $@ $^

$(BUILD)/tests/unit/%: $(BUILD)/obj/tests/unit/%.o $(TEST_SUPPORT) $(CORE)
	$(call link,$(CHECK_LIBRARIES))

$(BUILD)/tests/tools/%: $(BUILD)/obj/tests/tools/%.o $(CORE)
	$(call link)

.PHONY: unit test-tools
unit: $(UNITS:%=unit-%)
unit-%: $(BUILD)/tests/unit/%_test
	@$<

test-tools: $(TEST_TOOLS)
