"""Metadata lives here, not in pyproject.toml, because Humble's setuptools needs it so."""

from glob import glob

from setuptools import find_packages, setup

NAME = "lqdm_ros"

setup(
    name=NAME,
    version="0.4.0",
    description="Spills and glass from a colour camera, as costmap layers for stock Nav2",
    license="Apache-2.0",
    python_requires=">=3.10",
    packages=find_packages(include=["lqdm_core*", "lqdm_ros*"]),
    package_data={
        "lqdm_core": ["weights/starter*", "tools/nav2/config/nav2*.yaml"],
        "lqdm_core.tools.report_page": ["*.html", "*.css", "*.js"],
    },
    data_files=[
        ("share/ament_index/resource_index/packages", [f"resource/{NAME}"]),
        (f"share/{NAME}", ["package.xml"]),
        (f"share/{NAME}/launch", glob("launch/*.launch.py")),
        (f"share/{NAME}/config", glob("config/*.*")),
    ],
    # No upper bound on what we import: a robot's own builds are left alone.
    install_requires=[
        # colcon runs in the same venv, where torch would bring the newest setuptools. From 80 on
        # that cannot --symlink-install, and from 71 on it fails with Ubuntu 22.04's packaging.
        "setuptools<80",
        "packaging>=24.2",
        "backports.zstd; python_version < '3.14'",
        "av>=17.1",
        "huggingface_hub",
        "jinja2",
        "lz4",
        "numpy>=1.21",
        "opencv-python-headless>=4.5",
        "openvino>=2026.0",
        "openvino-telemetry>=2026.5",  # which obeys OPENVINO_TELEMETRY_OPTOUT
        "pillow>=9.4",
        "pillow-heif>=0.16",
        "pydantic>=2.5",
        "pyyaml",
        "rosbags>=0.11",
        "rosbags-image>=0.10.3",
        "ruamel.yaml>=0.18",
        "safetensors",
        "scipy>=1.8",
        "timm>=1.0.20",
        "torch>2.3.1",  # 2.4, which NVIDIA's Jetson builds spell as 2.4.0a0
        "tqdm",
    ],
    extras_require={
        "train": ["lightning>=2.5", "pycocotools>=2.0.9", "tensorboard"],
        "onnx": ["onnx", "onnxruntime>=1.21", "onnxscript"],
        "alerts": ["apprise>=2.5", "paho-mqtt>=2.1"],  # Apprise needs the second for MQTT
    },
    entry_points={
        "console_scripts": [
            "lqdm = lqdm_ros.cli:main",
            "segmentation_node = lqdm_ros.nodes.segmentation_node:main",
            "hazard_node = lqdm_ros.nodes.hazard_node:main",
            "guard_node = lqdm_ros.nodes.guard_node:main",
            "report_node = lqdm_ros.nodes.report_node:main",
        ]
    },
    zip_safe=False,
)
