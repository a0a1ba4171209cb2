# `make demo` and `make test` set up .venv by themselves. They need no ROS and no GPU.
PYTHON ?= python3
VENV ?= .venv
# More than two cores have, as the tests over DDS mostly wait.
JOBS ?= 3
BIN := $(VENV)/bin
# A sourced ROS would leak into the venv, which has its own.
RUN := env -u PYTHONPATH -u LD_LIBRARY_PATH -u AMENT_PREFIX_PATH -u CMAKE_PREFIX_PATH \
	-u ROS_DISTRO -u RMW_IMPLEMENTATION -u _ROS_WHEELS_BOOTSTRAP_COMPLETE

# These reach the shell as variables, so a file's name is never read as code.
override INPUT := $(value INPUT)
override MODEL := $(value MODEL)
export INPUT MODEL HEIGHT TILT FOV

.PHONY: demo test lint setup

demo: setup
	@$(RUN) $(BIN)/python -m lqdm_ros.demo $${INPUT:+--input="$$INPUT"} $${MODEL:+--model="$$MODEL"} \
		$${HEIGHT:+--height="$$HEIGHT"} $${TILT:+--tilt="$$TILT"} $${FOV:+--fov="$$FOV"}

test: setup
	$(RUN) OMP_NUM_THREADS=1 $(BIN)/python -m pytest --numprocesses $(JOBS) --dist worksteal $(ARGS)

lint: setup
	$(RUN) $(BIN)/ruff check .
	$(RUN) $(BIN)/ruff format --check .
	$(RUN) $(BIN)/lint-imports --no-cache
	$(RUN) $(BIN)/mypy

setup: $(VENV)/.ready

$(VENV)/.ready: setup.py tools/requirements-dev.txt tools/requirements-ros.txt tools/build_messages.py
	@$(PYTHON) -c 'import sys; sys.exit(not (3, 10) <= sys.version_info[:2] <= (3, 12))' || \
		{ echo "error: the ROS wheels need Python 3.10 to 3.12: run make PYTHON=python3.12"; exit 1; }
	$(RUN) $(PYTHON) -m venv $(VENV)
	$(RUN) $(BIN)/pip install --quiet -r tools/requirements-dev.txt -r tools/requirements-ros.txt \
		-e '.[train,onnx,alerts]' $(PIP_ARGS)
	$(RUN) $(BIN)/python tools/build_messages.py
	touch $(VENV)/COLCON_IGNORE $@
