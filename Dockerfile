# docker build --build-arg ROS_DISTRO=jazzy -t lqdm_ros .
# docker run --rm --network host --ipc host lqdm_ros \
#   ros2 launch lqdm_ros perception.launch.py image:=/camera/camera/color/image_raw
ARG ROS_DISTRO=jazzy
FROM ros:${ROS_DISTRO}-ros-base
SHELL ["/bin/bash", "-c"]

WORKDIR /ws
COPY . src/lqdm_ros
RUN apt-get update \
    && apt-get install -y --no-install-recommends python3-venv \
    && rosdep install --from-paths src --ignore-src --dependency-types exec --skip-keys rviz2 -y \
    && rm -rf /var/lib/apt/lists/*

ENV PATH=/opt/venv/bin:$PATH HF_HUB_DISABLE_TELEMETRY=1
RUN python3 -m venv --system-site-packages /opt/venv \
    && pip install --no-cache-dir ./src/lqdm_ros "numpy<2" \
    && source /opt/ros/${ROS_DISTRO}/setup.bash \
    && python -m colcon build
# The starter's backbones go into the image, so that the robot needs no network.
RUN python -c "from lqdm_core import Segmenter; Segmenter.load('starter', 'cpu')"

ENTRYPOINT ["/bin/bash", "-c", "source /ws/install/setup.bash && exec \"$@\"", "--"]
CMD ["ros2", "launch", "lqdm_ros", "perception.launch.py"]
