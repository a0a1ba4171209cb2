# docs/install.md has the commands that build and run this.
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
    && pip install --no-cache-dir "./src/lqdm_ros[alerts]" "numpy<2" \
    && source /opt/ros/${ROS_DISTRO}/setup.bash \
    && python -m colcon build

# Fast DDS's shared memory joins only processes of one user, so the container runs as whoever runs
# Nav2. That id may have no account here: it gets a home that anyone may write, and USER for torch.
ENV HOME=/home/lqdm USER=lqdm
# The starter's backbones go into the image, so that the robot needs no network.
RUN python -c "from lqdm_core import Segmenter; Segmenter.load('starter', 'cpu')" \
    && mkdir -p $HOME/.ros \
    && chmod -R a+rwX $HOME
USER 1000:1000

# On SIGTERM, ros2 launch exits without stopping its nodes, and the guard would send no last zero.
STOPSIGNAL SIGINT
ENTRYPOINT ["/bin/bash", "-c", "source /ws/install/setup.bash && exec \"$@\"", "--"]
CMD ["ros2", "launch", "lqdm_ros", "perception.launch.py"]
