# The template tests drive a C program, so they can run under the sanitizers too.

.PHONY: test-templates-sanitized
test-templates-sanitized:
	@$(MAKE) $(SANITIZED) $(BUILD)/asan/tests/tools/render_template $(VENV)/requirements.installed
	@BUILD=$(BUILD)/asan $(VENV)/bin/pytest -q -m 'not full' tests/templates
