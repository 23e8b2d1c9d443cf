// What ggml-cuda.cu uses of NVIDIA's management library, for a toolkit that lacks this header.
// It opens the driver's copy with dlopen, so nothing is linked. The numbers are NVML's.
#pragma once

extern "C" {

using nvmlDevice_t = struct nvmlDevice_st *;

enum nvmlReturn_t : unsigned { NVML_SUCCESS = 0 };

enum nvmlBrandType_t : unsigned {
    NVML_BRAND_UNKNOWN = 0,
    NVML_BRAND_QUADRO = 1,
    NVML_BRAND_QUADRO_RTX = 12,
    NVML_BRAND_NVIDIA_RTX = 13,
};

nvmlReturn_t nvmlInit_v2();
nvmlReturn_t nvmlShutdown();
nvmlReturn_t nvmlDeviceGetHandleByPciBusId_v2(const char *, nvmlDevice_t *);
nvmlReturn_t nvmlDeviceGetBrand(nvmlDevice_t, nvmlBrandType_t *);

}
