"""The SHA-256 of each of NVIDIA's wheels that a CUDA build takes, so that no mirror can change one."""

NVIDIA_WHEELS = {
    "nvidia_cublas-13.1.0.3-py3-none-manylinux_2_27_x86_64.whl": (
        "ee8722c1f0145ab246bccb9e452153b5e0515fd094c3678df50b2a0888b8b171"
    ),
    "nvidia_cublas-13.1.0.3-py3-none-win_amd64.whl": (
        "2a3b94a37def342471c59fad7856caee4926809a72dd5270155d6a31b5b277be"
    ),
    "nvidia_cuda_runtime-13.0.96-py3-none-manylinux2014_x86_64.manylinux_2_17_x86_64.whl": (
        "7f82250d7782aa23b6cfe765ecc7db554bd3c2870c43f3d1821f1d18aebf0548"
    ),
    "nvidia_cuda_runtime-13.0.96-py3-none-win_amd64.whl": (
        "f79298c8a098cec150a597c8eba58ecdab96e3bdc4b9bc4f9983635031740492"
    ),
    "nvidia_cublas_cu12-12.8.4.1-py3-none-manylinux_2_27_x86_64.whl": (
        "8ac4e771d5a348c551b2a426eda6193c19aa630236b418086020df5ba9667142"
    ),
    "nvidia_cublas_cu12-12.8.4.1-py3-none-win_amd64.whl": (
        "47e9b82132fa8d2b4944e708049229601448aaad7e6f296f630f2d1a32de35af"
    ),
    "nvidia_cuda_runtime_cu12-12.8.90-py3-none-manylinux2014_x86_64.manylinux_2_17_x86_64.whl": (
        "adade8dcbd0edf427b7204d480d6066d33902cab2a4707dcfc48a2d0fd44ab90"
    ),
    "nvidia_cuda_runtime_cu12-12.8.90-py3-none-win_amd64.whl": (
        "c0c6027f01505bfed6c3b21ec546f69c687689aad5f1a377554bc6ca4aa993a8"
    ),
    "nvidia_cublas_cu11-11.11.3.6-py3-none-manylinux2014_x86_64.whl": (
        "60252822adea5d0b10cd990a7dc7bedf7435f30ae40083c7a624a85a43225abc"
    ),
    "nvidia_cublas_cu11-11.11.3.6-py3-none-win_amd64.whl": (
        "6ab12b1302bef8ac1ff4414edd1c059e57f4833abef9151683fb8f4de25900be"
    ),
    "nvidia_cuda_runtime_cu11-11.8.89-py3-none-manylinux2014_x86_64.whl": (
        "92d04069a987e1fbc9213f8376d265df0f7bb42617d44f5eda1f496acea7f2d1"
    ),
    "nvidia_cuda_runtime_cu11-11.8.89-py3-none-win_amd64.whl": (
        "f60c9fdaed8065b38de8097867240efc5556a8a710007146daeb9082334a6e63"
    ),
}
