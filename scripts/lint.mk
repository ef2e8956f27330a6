# `make lint`: format, clang-tidy, layering, ruff and mypy. clang-tidy runs again only on what changed.

SOURCE_FOLDERS := server engine kernels tests bench
HEADERS = $(call files,$(SOURCE_FOLDERS),*.h)
FORMATTED = $(HEADERS) $(foreach kind,c cc cu cuh,$(call files,$(SOURCE_FOLDERS),*.$(kind)))

SIMD_SOURCES := $(wildcard kernels/cpu/simd/*.c)
TOOLKIT_SOURCES := $(CUDA_HOST_SOURCES) $(call files,tests/sim,*.c)
TIDIED := $(filter-out $(SIMD_SOURCES) $(if $(CUDA_HOME),,$(TOOLKIT_SOURCES)),$(call files,$(SOURCE_FOLDERS),*.c))
TIDY_STAMPS := $(TIDIED:%=$(BUILD)/tidy/portable/%.ok) \
	$(foreach isa,$(CPU_ISAS),$(SIMD_SOURCES:%=$(BUILD)/tidy/$(isa)/%.ok))

define tidy_rule
$(BUILD)/tidy/$(1)/%.ok: % .clang-tidy $(HEADERS)
	@echo "  TIDY  $$<$(if $(ISA_FLAGS_$(1)), ($(1)))"
	@mkdir -p $$(@D)
	@clang-tidy --quiet $$< -- $$(C_LANGUAGE) $(ISA_FLAGS_$(1)) \
		$(if $(CUDA_HOME),-isystem $(CUDA_HOME)/include) >$$@ 2>&1 || { cat $$@; exit 1; }
endef
$(foreach isa,$(CPU_ISAS),$(eval $(call tidy_rule,$(isa))))

.PHONY: lint tidy format
tidy: $(TIDY_STAMPS)
	@$(if $(CUDA_HOME),,echo "SKIPPED: clang-tidy on the CUDA host code needs the CUDA toolkit")

lint:
	@scripts/install-packages.sh lint
	@$(MAKE) $(VENV)/requirements.installed
	@clang-format --dry-run --Werror $(FORMATTED)
	@$(VENV)/bin/python scripts/check_layers.py
	@$(VENV)/bin/ruff check --quiet .
	@$(VENV)/bin/ruff format --quiet --diff .
	@$(VENV)/bin/mypy $(call files,scripts bench,*.py)
	@$(MAKE) --keep-going tidy

format: $(VENV)/requirements.installed
	@clang-format -i $(FORMATTED)
	@$(VENV)/bin/ruff format --quiet .
