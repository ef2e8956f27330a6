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

$(VENV)/%.installed: tests/%.txt
	@test -x $(VENV)/bin/pip || python3 -m venv $(VENV)
	@echo "  PIP   $<"
	@$(VENV)/bin/pip install --quiet -r $<
	@touch $@
$(VENV)/requirements-full.installed: | $(VENV)/requirements.installed

PYTEST = BUILD=$(BUILD) $(VENV)/bin/pytest -q
SANITIZED = BUILD=$(BUILD)/asan SANITIZE=1 CUDA=0
# Runs a make target that needs the CUDA toolkit, or says that it was skipped.
with_toolkit = $(if $(filter 0,$(CUDA)),echo "SKIPPED: $(1) needs the CUDA toolkit",$(MAKE) -O $(1))

.PHONY: test test-full test-native
test-native:
	@scripts/install-packages.sh test
	@$(MAKE) all test-tools $(VENV)/requirements.installed
	@$(MAKE) -O unit
	@$(MAKE) -O $(SANITIZED) unit

test: test-native
	+@$(call with_toolkit,sim-test)
	@$(PYTEST) --ignore=tests/sim -m 'not full'

test-full: test-native
	@$(MAKE) $(VENV)/requirements-full.installed
	+@$(call with_toolkit,cuda-objects CUDA_ARCHS=all)
	+@$(call with_toolkit,sim-test-full)
	@$(MAKE) test-templates-sanitized
	@$(PYTEST) --ignore=tests/sim
