name: test

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

env:
  HF_HUB_DISABLE_TELEMETRY: "1"

jobs:
  without-ros:
    runs-on: ubuntu-24.04
    strategy:
      fail-fast: false
      matrix:
        include:
          - {python: "3.10", pip_args: "'numpy<2'"}
          - {python: "3.12", pip_args: "'numpy>=2'"}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
      - run: make test
        env:
          PIP_ARGS: ${{ matrix.pip_args }}
      - if: matrix.python == '3.12'
        run: make lint

  # The tests that need colcon, ros2 launch, Nav2, tf2_ros or cv_bridge, and the nodes' own.
  full-ros:
    runs-on: ubuntu-24.04
    strategy:
      fail-fast: false
      matrix:
        distro: [humble, jazzy]
    container:
      image: ros:${{ matrix.distro }}-ros-base
      options: --shm-size 1g
    defaults:
      run:
        shell: bash
    steps:
      - uses: actions/checkout@v4
      - name: Install
        run: |
          apt-get update
          apt-get install -y --no-install-recommends python3-venv
          rosdep update --rosdistro ${{ matrix.distro }}  # the image's cache is under another HOME
          rosdep install --from-paths . --ignore-src --skip-keys rviz2 --rosdistro ${{ matrix.distro }} -y
          python3 -m venv --system-site-packages /opt/venv
          /opt/venv/bin/pip install torch torchvision --index-url https://download.pytorch.org/whl/cpu
          /opt/venv/bin/pip install . 'numpy<2'
      - name: Build as a robot does, with no extra
        run: |
          source /opt/ros/${{ matrix.distro }}/setup.bash
          /opt/venv/bin/python -m colcon --log-base /tmp/log build --symlink-install \
            --build-base /tmp/build --install-base /tmp/install
          test -L /tmp/install/lqdm_ros/share/lqdm_ros/launch/perception.launch.py
          /opt/venv/bin/pip install '.[train,onnx]' 'numpy<2' 'pytest>=8' hypothesis
      - name: Test
        env:
          PYTEST_DISABLE_PLUGIN_AUTOLOAD: "1"  # ROS's own plugins need an older pytest
        run: |
          source /opt/ros/${{ matrix.distro }}/setup.bash
          source /opt/venv/bin/activate
          python -c "import cv_bridge, launch_ros, nav2_msgs, tf2_ros"  # so that no test skips
          python -m pytest test/ros test/common/test_frames.py test/geometry/test_frame_tree.py
