"""What the binary asks of the machine that it is copied to."""

import os
import re
import subprocess

import pytest

# A driver that reports its version and nothing else. CUDA's runtime finds its entry points through cuGetProcAddress.
OLD_DRIVER = """
#include <string.h>
int cuDriverGetVersion(int* version) { *version = 11080; return 0; }
int cuInit(unsigned flags) { return 0; }
int cuGetProcAddress(const char* name, void** function, int version, unsigned long flags) {
  *function = !strcmp(name, "cuDriverGetVersion") ? (void*)cuDriverGetVersion
              : !strcmp(name, "cuInit")           ? (void*)cuInit
                                                  : 0;
  return *function ? 0 : 500;
}
"""
UBUNTU_22_04 = {"GLIBC": (2, 35), "GLIBCXX": (3, 4, 30), "CXXABI": (1, 3, 13)}


@pytest.mark.parametrize("name", ["millrace", "libmillrace.so"])
def test_it_needs_no_more_than_ubuntu_22_04_has(build_dir, name):
    if tuple(map(int, os.confstr("CS_GNU_LIBC_VERSION").split()[1].split(".")[:2])) > (2, 36):
        pytest.skip("a build for older systems needs Debian 12 or Ubuntu 22.04")
    headers = subprocess.check_output(["objdump", "--private-headers", build_dir / name], text=True)
    needed = set(re.findall(r"NEEDED +(?:lib)?([a-z_+]+)", headers))
    assert "c" in needed and needed <= {"c", "m", "stdc++", "gcc_s", "ld"}
    for library, newest in UBUNTU_22_04.items():
        versions = [tuple(map(int, found.split("."))) for found in re.findall(rf" {library}_([\d.]+)", headers)]
        assert max(versions) <= newest, library


@pytest.mark.parametrize("device", ["auto", "cuda"])
def test_an_old_driver_is_refused_with_both_versions(millrace, toy_model, tmp_path, device):
    subprocess.run(
        ["cc", "-shared", "-fPIC", "-x", "c", "-", "-o", tmp_path / "libcuda.so.1"],
        input=OLD_DRIVER,
        text=True,
        check=True,
    )
    command = ["chat", toy_model, "--load-format", "dummy", "-p", "Hi", "--max-tokens", 1]
    environment = os.environ | {"LD_LIBRARY_PATH": str(tmp_path)}
    if "built without CUDA" in millrace(*command, "--device", "cuda", code=1, env=environment).stderr:
        pytest.skip("built without CUDA")
    log = millrace(*command, "--device", device, code=1, env=environment).stderr
    assert re.search(r"driver supports CUDA 11\.8 and this millrace was built with CUDA 1[2-9]\.\d", log)
    assert "--device cpu" in log and "Loaded" not in log
    millrace(*command, "--device", "cpu", env=environment)
