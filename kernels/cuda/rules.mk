# The CUDA backend: built if nvcc is found, and left out with CUDA=0.
#
# CUDA_ARCHS lists the cards to compile for, such as "86 90", or is "all". The default is the card in
# this machine. Without one it is 75 and 80, which between them run on every supported card.

# Some distributions still put CUDA 11 on PATH, which cannot build this.
ifeq ($(origin NVCC),undefined)
NVCC := $(shell for nvcc in nvcc /usr/local/cuda/bin/nvcc; do \
	$$nvcc --version 2>/dev/null | grep -qE 'release (1[2-9]|[2-9][0-9])\.' && command -v $$nvcc && break; done)
endif
CUDA ?= $(if $(NVCC),1,0)
CUDA_HOST_SOURCES := $(filter-out %/absent.c,$(wildcard kernels/cuda/*.c))
CUDA_KERNEL_SOURCES := $(wildcard kernels/cuda/*.cu)
CUDA_ALL_ARCHS := 75 80 86 89 90 100 120

# nvcc may be a link or a wrapper, so it is asked where its toolkit is.
CUDA_HOME := $(if $(NVCC),$(abspath $(shell $(NVCC) --dryrun -E -x cu /dev/null 2>&1 | sed -n 's/^.. TOP=//p' | tail -1)))

ifeq ($(CUDA),0)
CUDA_CHOICE := none
CUDA_OBJECTS := $(call objects,kernels/cuda/absent.c)
else ifeq ($(NVCC),)
$(error CUDA=$(CUDA) needs nvcc 12 or later, which is neither on PATH nor in /usr/local/cuda/bin)
else
CUDA_LOCAL_ARCHS = $(shell nvidia-smi --query-gpu=compute_cap --format=csv,noheader 2>/dev/null | \
	awk '/^[0-9]+\.[0-9]$$/ && $$1 >= 7.5 { print $$1 * 10 }' | sort -nu)
CUDA_TARGETS := $(patsubst all,$(CUDA_ALL_ARCHS),$(or $(CUDA_ARCHS),$(CUDA_LOCAL_ARCHS),75 80))
# The driver compiles this PTX for any card that is newer than the machine code.
CUDA_PTX_TARGET := $(firstword $(filter-out 75,$(CUDA_TARGETS)) 75)
CUDA_CHOICE := $(subst $() ,-,sm $(CUDA_TARGETS))

# Contraction is off here too: sampling computes a score more than once, and compares the results.
NVCC_FLAGS = -std=c++17 -O2 -I. -fmad=false -Werror all-warnings \
	-Xfatbin -compress-all \
	-Xcompiler -Wall,-Wextra,-Werror,-fno-exceptions,-fno-threadsafe-statics \
	$(foreach arch,$(CUDA_TARGETS),-gencode arch=compute_$(arch),code=sm_$(arch)) \
	-gencode arch=compute_$(CUDA_PTX_TARGET),code=compute_$(CUDA_PTX_TARGET) $(NVCCFLAGS)

CUDA_HOST_OBJECTS := $(call objects,$(CUDA_HOST_SOURCES))
CUDA_OBJECTS := $(CUDA_HOST_OBJECTS) \
	$(patsubst kernels/cuda/%.cu,$(BUILD)/obj/$(CUDA_CHOICE)/%.o,$(CUDA_KERNEL_SOURCES))
# The run path lets dlopen find the toolkit's cuBLAS where the loader has not been told of it.
CUDA_LIBRARY_FOLDER := $(firstword $(wildcard $(CUDA_HOME)/lib64) $(CUDA_HOME)/lib)
CUDA_LIBRARIES = -L$(CUDA_LIBRARY_FOLDER) -Wl,-rpath,$(CUDA_LIBRARY_FOLDER) -lcudart_static -lrt

$(CUDA_HOST_OBJECTS): C_FLAGS += -isystem $(CUDA_HOME)/include

$(BUILD)/obj/$(CUDA_CHOICE)/%.o: kernels/cuda/%.cu
	@mkdir -p $(@D)
	@echo "  NVCC  $< ($(CUDA_TARGETS))"
	@$(NVCC) $(NVCC_FLAGS) -MMD -MP -c $< -o $@
endif

# Rewritten when the choice changes, so that whatever links the objects is linked again.
CUDA_OBJECTS += $(BUILD)/cuda-choice

.PHONY: cuda-choice-check cuda-objects
$(BUILD)/cuda-choice: cuda-choice-check
	@mkdir -p $(@D)
	@echo $(CUDA_CHOICE) | cmp -s - $@ || echo $(CUDA_CHOICE) >$@

cuda-objects: $(CUDA_OBJECTS)

# Repacking needs no toolkit, so it is tested in every build.
$(BUILD)/tests/unit/cuda_tiles_test: $(call objects,kernels/cuda/tiles.c)

# Tests on the simulator include the backend's headers, and so the toolkit's.
$(BUILD)/obj/tests/sim/%.o: C_FLAGS += -isystem $(CUDA_HOME)/include
