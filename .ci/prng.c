// The one function of bcryptprimitives.dll that Rust's std needs, for Wine 8, which lacks that library.
#include <windows.h>
#include <ntsecapi.h>

__declspec(dllexport) BOOL WINAPI ProcessPrng(PBYTE data, SIZE_T len) {
    return RtlGenRandom(data, len);
}
