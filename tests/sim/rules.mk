# The CUDA simulator (docs/simulator.md): the backend's own sources, built by the host compilers.
# SANITIZE=1, with a BUILD folder of its own, and SIM_RACE=1 give the other two builds.

SIM := $(BUILD)/sim$(if $(SIM_RACE),-race)
SIM_INCLUDES = -Itests/sim/include -I. -isystem $(CUDA_HOME)/include
SIM_LANGUAGE = -std=c++17 $(SIM_INCLUDES) $(if $(SIM_RACE),-DSIM_RACE)
SIM_FLAGS = $(SIM_LANGUAGE) -Wall -Wextra -Werror -ffp-contract=off -fno-exceptions -pthread \
	$(CFLAGS) $(if $(SANITIZE),$(SANITIZE_FLAGS))
# Kernels pun types, as nvcc lets them. In the race build our hooks replace the sanitizer's runtime.
SIM_KERNEL_FLAGS = -x c++ -include tests/sim/device/language.h -fno-strict-aliasing \
	-Wno-unknown-pragmas $(if $(SIM_RACE),-fsanitize=thread --param=tsan-instrument-func-entry-exit=0)
SIM_LIBRARIES := -lstdc++ -Wl,--wrap=dlopen,--wrap=dlsym,--wrap=dlerror

sim_objects = $(patsubst %,$(SIM)/obj/%.o,$(1))
SIM_MACHINE := $(call sim_objects,$(call files,tests/sim/device tests/sim/runtime,*.cc))
SIM_BACKEND := $(call sim_objects,$(CUDA_HOST_SOURCES) $(CUDA_KERNEL_SOURCES)) $(SIM_MACHINE)

define sim_compile
	@mkdir -p $(@D)
	@echo "  SIM   $<"
	@$(1) -MMD -MP -c $< -o $@
endef

$(SIM)/obj/%.c.o: %.c
	$(call sim_compile,$(CC) $(SIM_INCLUDES) $(C_FLAGS))

$(SIM)/obj/%.cc.o: %.cc
	$(call sim_compile,$(CXX) $(SIM_FLAGS) -Wconversion -O3)

$(SIM)/obj/%.cu.o: %.cu
	$(call sim_compile,$(CXX) $(SIM_FLAGS) $(SIM_KERNEL_FLAGS))

$(SIM)/sluice: $(call objects,server/main.c) $(SIM_BACKEND) $(CORE)
	$(call link,$(SIM_LIBRARIES))

# Each tests/sim/NAME_test.c is a Check program on the simulated backend: `make sim-unit-NAME`.
SIM_UNITS := $(patsubst tests/sim/%_test.c,%,$(wildcard tests/sim/*_test.c))

$(SIM)/%_test: $(BUILD)/obj/tests/sim/%_test.o $(OP_CASES) $(SIM_BACKEND) $(TEST_SUPPORT) $(CORE)
	$(call link,$(SIM_LIBRARIES) $(CHECK_LIBRARIES))

sim-unit-%: $(SIM)/%_test
	@$<

# The simulator's tests of itself need none of the backend: `make sim-self-NAME`.
SIM_SELF_TESTS := $(patsubst tests/sim/self/%_test.cu,%,$(wildcard tests/sim/self/*_test.cu))

$(SIM)/self/%: $(SIM)/obj/tests/sim/self/%_test.cu.o $(SIM_MACHINE) $(TEST_SUPPORT)
	$(call link,$(SIM_LIBRARIES) $(CHECK_LIBRARIES))

sim-self-%: $(SIM)/self/%
	@$<

# The context switch that hosts other than x86-64 use.
$(SIM)/obj/portable-fiber.o: tests/sim/device/fiber.cc
	$(call sim_compile,$(CXX) $(SIM_FLAGS) -DSIM_PORTABLE_FIBERS)

$(SIM)/self/portable: $(SIM)/obj/tests/sim/self/device_test.cu.o $(SIM)/obj/portable-fiber.o \
		$(filter-out %/fiber.cc.o,$(SIM_MACHINE)) $(TEST_SUPPORT)
	$(call link,$(SIM_LIBRARIES) $(CHECK_LIBRARIES))

# sim-on-SM-MULTIPROCESSORS-ORDER-WORK runs every sim-unit on such a device.
sim_setting = $(word $(1),$(subst -, ,$*))
sim-on-%: $(SIM_UNITS:%=$(SIM)/%_test)
	@echo "  TEST  $(SIM) on $*"
	@for test in $^; do CUDA_SIM_SM=$(call sim_setting,1) CUDA_SIM_MULTIPROCESSORS=$(call sim_setting,2) \
		CUDA_SIM_ORDER=$(call sim_setting,3) CUDA_SIM_WORK=$(call sim_setting,4) $$test || exit; done

SIM_USUAL := $(SIM_SELF_TESTS:%=sim-self-%) sim-on-90-132-random-lazy sim-on-75-2-random-eager
SIM_FURTHER := sim-self-portable sim-on-90-2-forward-eager sim-on-86-30-reversed-lazy \
	sim-on-75-40-forward-lazy sim-on-75-132-reversed-lazy

.PHONY: sim-programs sim-test sim-test-full
sim-programs: $(SIM)/sluice $(SIM)/sluice-gpu-check $(VENV)/requirements.installed
	@$(PYTEST) -m 'not full' tests/sim

sim-test: $(SIM_USUAL) sim-programs

sim-test-full: sim-test $(SIM_FURTHER)
	@$(PYTEST) -m full tests/sim
	@$(MAKE) -O SIM_RACE=1 $(SIM_USUAL)
	@$(MAKE) -O $(SANITIZED) sim-test
