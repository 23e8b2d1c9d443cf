"""Completes a partial CUDA toolkit, such as one made from NVIDIA's wheels, or names what it lacks."""

import ctypes
import re
import shutil
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from gpu_check.layout import CheckError

_CUBLAS_HEADERS = {"cublas_v2.h", "cublasLt.h"}
_CUBLAS_LIBRARIES = ("cublas", "cublasLt")
_NEEDED_HEADERS = {"cuda.h": "cuda-cudart-dev", "cub/cub.cuh": "cuda-cccl"}
"""Nothing can stand in for these. Each has its package's name."""
_QUESTIONS = """
cmake_minimum_required(VERSION 3.18)
project(survey CXX)
find_package(CUDAToolkit)
set(targets)
foreach(name cudart cublas cublasLt cuda_driver)
  if(TARGET CUDA::${name})
    list(APPEND targets ${name})
  endif()
endforeach()
set(folders ${CUDAToolkit_INCLUDE_DIRS} ${CUDAToolkit_MATH_INCLUDE_DIR})
file(WRITE answers "${CUDAToolkit_VERSION_MAJOR}\\n${targets}\\n${folders}\\n${CUDAToolkit_LIBRARY_DIR}\\n")
"""


@dataclass(frozen=True)
class _Toolkit:
    major: str
    libraries: set[str]
    headers: set[str]
    runtime_folder: str


def completing_options(nvcc: str, folder: Path) -> list[str]:
    """For CMake, and none for a whole, installed toolkit. `folder` gets links to the added headers.

    CMake writes each library's folder into what it links, so copies of those find them too.
    """
    toolkit, headers, libraries = _survey(nvcc), list[Path](), dict[str, Path]()
    major = toolkit.major
    missing = [
        f"{name} ({package})" for name, package in _NEEDED_HEADERS.items() if name not in toolkit.headers
    ]
    if "cudart" not in toolkit.libraries:
        missing.append("libcudart.so (cuda-cudart-dev)")
    if "nvml.h" not in toolkit.headers:
        headers.append(Path(__file__).with_name("nvml.h"))
    if not (toolkit.headers >= _CUBLAS_HEADERS and toolkit.libraries.issuperset(_CUBLAS_LIBRARIES)):
        if wheel := _cublas_wheel(major):
            # The wheel's folder also has the runtime's headers, perhaps of another release than nvcc's.
            headers += wheel.glob("include/cublas*.h")
            libraries |= {name: wheel / "lib" / f"lib{name}.so.{major}" for name in _CUBLAS_LIBRARIES}
        else:
            missing.append(f"cuBLAS {major} (libcublas-dev, or NVIDIA's cuBLAS wheel in {sys.executable})")
    if "cuda_driver" not in toolkit.libraries:
        if driver := _driver():
            libraries["cuda_driver"] = driver
        else:
            missing.append("libcuda.so.1 (NVIDIA's driver, with its folder in LD_LIBRARY_PATH)")
    if missing:
        raise CheckError(
            f"Building with {nvcc} needs {', '.join(missing)}. Install that, or give --binaries FOLDER."
        )
    options = [f"-DCUDA_{name}_LIBRARY={path}" for name, path in libraries.items()]
    if headers:
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        for header in headers:
            (folder / header.name).symlink_to(header)
        options.append(f"-DCMAKE_CUDA_STANDARD_INCLUDE_DIRECTORIES={folder}")
    # CMake leaves out nvcc's own folder, and only an installer tells the system's loader about that.
    if libraries or not all(_loads(f"lib{name}.so.{major}") for name in ("cudart", *_CUBLAS_LIBRARIES)):
        options.append(f"-DCMAKE_BUILD_RPATH={toolkit.runtime_folder}")
    return options


def _survey(nvcc: str) -> _Toolkit:
    """Toolkits are laid out in many ways, so CMake and nvcc are asked what they find."""
    asked = ("nvml.h", *_CUBLAS_HEADERS, *_NEEDED_HEADERS)
    with tempfile.TemporaryDirectory() as name:
        project, source = Path(name), Path(name, "survey.cu")
        (project / "CMakeLists.txt").write_text(_QUESTIONS, encoding="utf-8")
        _output("cmake", "-GNinja", "-S", name, "-B", f"{name}/build", f"-DCMAKE_CUDA_COMPILER={nvcc}")
        major, libraries, folders, runtime = (project / "answers").read_text(encoding="utf-8").splitlines()
        lines = (f'#if __has_include(<{header}>)\nsurveyed "{header}"\n#endif\n' for header in asked)
        source.write_text("".join(lines), encoding="utf-8")
        text = _output(nvcc, "-E", *(f"-I{path}" for path in folders.split(";") if path), str(source))
    return _Toolkit(major, set(libraries.split(";")), set(re.findall(r'surveyed "(.+)"', text)), runtime)


def _output(*command: str) -> str:
    try:
        ended = subprocess.run(command, capture_output=True, text=True, errors="replace", timeout=120)
    except (OSError, subprocess.TimeoutExpired) as error:
        cause = str(error)
    else:
        if not ended.returncode:
            return ended.stdout
        cause = ended.stderr.strip()[-1500:]
    raise CheckError(f"{command[0]} does not work. Repair it, or give --binaries FOLDER. It says:\n{cause}")


def _cublas_wheel(major: str) -> Path | None:
    """NVIDIA's wheels share one folder from CUDA 13 on, and had one each before."""
    files = [f"include/{name}" for name in _CUBLAS_HEADERS]
    files += [f"lib/lib{name}.so.{major}" for name in _CUBLAS_LIBRARIES]
    places = (Path(site, "nvidia", name).absolute() for site in sys.path for name in (f"cu{major}", "cublas"))
    return next((place for place in places if all((place / file).is_file() for file in files)), None)


def _loads(library: str) -> bool:
    try:
        ctypes.CDLL(library)
    except OSError:
        return False
    return True


def _driver() -> Path | None:
    """The file that the system's loader picks, which is the one that the build will run with."""
    if not _loads("libcuda.so.1"):
        return None
    found = re.search(r" (/.*/libcuda\.so[.\d]*)$", Path("/proc/self/maps").read_text("utf-8"), re.MULTILINE)
    return Path(found[1]) if found else None
