from glob import glob

from setuptools import find_packages, setup

PACKAGE = "fov_extrapolation_ros"
NODES = ("depth_pose", "aggregator", "stereo_view", "planner", "camera", "pipeline", "player")

setup(
    name=PACKAGE,
    version="0.2.0",
    description="Depth, a wide view with uncertainty, and a stereo view, from one narrow camera.",
    license="Apache-2.0",
    python_requires=">=3.10",
    packages=find_packages(include=[PACKAGE, f"{PACKAGE}.*"]),
    package_data={PACKAGE: ["py.typed", "messages/definitions/*.msg", "nodes/*.xml", "weights/*"]},
    data_files=[
        ("share/ament_index/resource_index/packages", [f"resource/{PACKAGE}"]),
        (f"share/{PACKAGE}", ["package.xml"]),
        *((f"share/{PACKAGE}/{folder}", glob(f"{folder}/*.*")) for folder in ("launch", "config", "rviz")),
    ],
    install_requires=[
        "av>=14.1,<20",  # 19 deprecates what the versions for Python 3.10 need
        "coverage>=7.6.1",  # Numba imports it if it is there, and fails on the older one that colcon brings on Ubuntu
        "lz4",
        "mcap>=1.1",
        "numba>=0.60",
        "numpy>=1.26",
        "onnx>=1.16",
        "onnxruntime>=1.18",
        # OpenCV 5 renumbers the pixel types, which ROS's cv_bridge has compiled in.
        "opencv-python-headless>=4.9,<5",
        "pillow>=11.3",  # which reads AVIF
        "pillow-heif>=1.0",
        "pyyaml>=5.4",
        "rosbags>=0.11",
        "rosbags-image>=0.10",
        "safetensors>=0.4",
        "scipy>=1.11",
        "torch>=2.5.0a0",  # NVIDIA's builds for Jetson are numbered as pre-releases
        "tqdm>=4.64",
        "typer>=0.15",
        "zstandard",
    ],
    extras_require={
        "test": ["hypothesis", "pytest", "pytest-xdist"],
        "train": ["accelerate>=1.0", "huggingface_hub", "matplotlib", "torchmetrics>=1.4", "transformers>=4.45"],
        # timm needs torchvision, which many robots cannot install.
        "fid": ["timm"],
    },
    entry_points={
        "console_scripts": [
            f"fov-extrapolation = {PACKAGE}.cli:main",
            *(f"{node}_node = {PACKAGE}.nodes.main:{node}" for node in NODES),
        ]
    },
)
