# `make run` serves a model and `make test` tests; README.md lists the other targets.

BUILD ?= build
VENV ?= .venv
CFLAGS ?= -O2 -g
MAKEFLAGS += --no-builtin-rules $(if $(MAKELEVEL),--no-print-directory,-j$(shell nproc))

PACKAGES := libmicrohttpd jansson libuv libpcre2-8 libutf8proc libcurl inih nettle libxxhash
WARNINGS := -Wall -Wextra -Wpedantic -Wshadow -Wconversion -Wstrict-prototypes -Wmissing-prototypes \
	-Wvla -Wformat=2 -Wundef -Werror
SANITIZE_FLAGS := -fsanitize=address,undefined -fno-sanitize-recover=all -fno-omit-frame-pointer

# Contraction is off because a token's arithmetic must not depend on which copy of a loop ran it.
C_LANGUAGE = -std=c11 -D_GNU_SOURCE -I. $(shell pkg-config --cflags $(PACKAGES))
C_FLAGS = $(C_LANGUAGE) $(WARNINGS) -ffp-contract=off -pthread $(CFLAGS) $(if $(SANITIZE),$(SANITIZE_FLAGS))
LINK_FLAGS = -pthread -Wl,--as-needed $(LDFLAGS) $(if $(SANITIZE),$(SANITIZE_FLAGS))
LIBRARIES = $(shell pkg-config --libs $(PACKAGES)) -lm -ldl

files = $(sort $(shell find $(1) -name '$(2)'))
objects = $(patsubst %,$(BUILD)/obj/%.o,$(basename $(1)))

.PHONY: all run clean
.DELETE_ON_ERROR:
.SECONDARY:
all: $(BUILD)/sluice

# Everything but main() and the CUDA backend, which the tests swap for a simulated build.
CORE_SOURCES := $(filter-out server/main.c kernels/cpu/% kernels/cuda/%,$(call files,server engine kernels,*.c))
CORE_OBJECTS := $(call objects,$(CORE_SOURCES))
CORE := $(BUILD)/libsluice.a

include kernels/cpu/rules.mk   # adds to CORE_OBJECTS
include kernels/cuda/rules.mk  # sets CUDA_OBJECTS and CUDA_LIBRARIES

$(BUILD)/obj/%.o: %.c
	@mkdir -p $(@D)
	@echo "  CC    $<"
	@$(CC) $(C_FLAGS) -MMD -MP -c $< -o $@

# Appending, since archive members from different folders may share a name.
$(CORE): $(CORE_OBJECTS)
	@rm -f $@
	@$(AR) qcsT $@ $^

define link
	@mkdir -p $(@D)
	@echo "  LINK  $@"
	@$(CC) $(LINK_FLAGS) $(filter %.o,$^) $(filter %.a,$^) $(1) $(LIBRARIES) -o $@
endef

$(BUILD)/sluice: $(call objects,server/main.c) $(CUDA_OBJECTS) $(CORE)
	$(call link,$(CUDA_LIBRARIES))

# The build is a second make, so that it sees the packages that were just installed.
run:
	@scripts/install-packages.sh build
	@$(MAKE) $(BUILD)/sluice
	@if [ $(CUDA) = 0 ] && [ -z "$(NVCC)" ] && nvidia-smi -L >/dev/null 2>&1; then \
		echo "This machine has an NVIDIA GPU but no CUDA toolkit, so Sluice will serve on the CPU."; \
		echo "To use the GPU, install the CUDA toolkit 12.8 or later (nvcc and cuBLAS) from"; \
		echo "https://developer.nvidia.com/cuda-downloads and run make run again."; \
	fi
	@exec $(BUILD)/sluice serve $(if $(MODEL),--model '$(MODEL)') $(ARGS)

clean:
	rm -rf $(BUILD)

include tests/rules.mk
include $(wildcard tests/*/rules.mk bench/rules.mk scripts/*.mk)
-include $(if $(wildcard $(BUILD)),$(call files,$(BUILD),*.d))
