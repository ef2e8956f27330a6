# The CUDA simulator (docs/simulator.md): the backend's own sources, built by the host compilers.
# SANITIZE=1 and SIM_RACE=1 give the other two builds; each needs a BUILD folder of its own.

SIM := $(BUILD)/sim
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

$(SIM)/%_test: $(BUILD)/obj/tests/sim/%_test.o $(SIM_BACKEND) $(TEST_SUPPORT) $(CORE)
	$(call link,$(SIM_LIBRARIES) $(CHECK_LIBRARIES))

$(SIM)/ops_test $(SIM)/host_test: $(OP_CASES)

sim-unit-%: $(SIM)/%_test
	@$<

# The simulator's tests of itself need none of the backend: `make sim-self-NAME`.
SIM_SELF_TESTS := $(patsubst tests/sim/self/%_test.cu,%,$(wildcard tests/sim/self/*_test.cu))

$(SIM)/self/%: $(SIM)/obj/tests/sim/self/%_test.cu.o $(SIM_MACHINE) $(TEST_SUPPORT)
	$(call link,$(SIM_LIBRARIES) $(CHECK_LIBRARIES))

sim-self-%: $(SIM)/self/%
	@$<
