include bench/synth/rules.mk
