/* A libcuda.so.1 that describes one GPU, as FAKE_GPU says: "name;cuda;attribute=value;...". It runs nothing. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

int cuInit(int flags) { return 0; }
int cuGetErrorString(int status, const char **text) { *text = "invalid argument"; return 0; }
int cuDeviceGetCount(int *count) { *count = 1; return 0; }
int cuDeviceGetName(char *name, int size, int index) { sscanf(getenv("FAKE_GPU"), "%255[^;]", name); return 0; }
int cuDriverGetVersion(int *version) { *version = atoi(strchr(getenv("FAKE_GPU"), ';') + 1); return 0; }
int cuDeviceGetUuid_v2(char *uuid, int index) { memset(uuid, 1, 16); return 0; }
int cuDeviceGetUuid(char *uuid, int index) { return cuDeviceGetUuid_v2(uuid, index); }
int cuDeviceTotalMem_v2(size_t *bytes, int index) { *bytes = (size_t)24 << 30; return 0; }
int cuDeviceGetPCIBusId(char *id, int size, int index) { strcpy(id, "0000:01:00.0"); return 0; }

int cuDeviceGetAttribute(int *value, int which, int index) {
    char key[16];
    snprintf(key, sizeof key, ";%d=", which);
    const char *found = strstr(getenv("FAKE_GPU"), key);
    if (found) *value = atoi(found + strlen(key));
    return !found;
}
