# PyTorch on weft. Python has no sanitizer, so it cannot load a plugin that has.
torch_tests = test/torch/behaviour.sh test/torch/calls.sh test/torch/training.sh
if !SANITIZED
system_scripts += $(torch_tests)
soak_scripts += $(torch_tests)
endif

EXTRA_DIST += $(torch_tests) test/torch/behaviour.py test/torch/calls.py test/torch/harness.py \
	test/torch/restart.py test/torch/torch_lib.sh
