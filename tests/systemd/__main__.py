"""make test-systemd: builds the image, boots it, and passes if guest.py did in both its boots."""

import os
import platform
import shutil
import subprocess
import sys

from tests.systemd.image import BUILD, build_image

PROGRAMS = {"mmdebstrap": "mmdebstrap", "qemu-system-x86_64": "qemu-system-x86"}
LONGEST_SECONDS = 3600


def boot(image, kernel, initrd):
    """Yields each line that the guest's tests print."""
    command = [
        *("timeout", "--foreground", str(LONGEST_SECONDS), "qemu-system-x86_64", "-nodefaults"),
        *("-nic", "none", "-display", "none", "-smp", "1", "-m", "2048"),
        # Emulated, as a KVM that is nested in another machine may open and then not run.
        *("-accel", "tcg", "-cpu", "Nehalem"),
        *("-drive", f"file={image},format=raw,if=virtio,cache=unsafe"),
        *("-serial", f"file:{BUILD / 'console.log'}", "-serial", "stdio"),
        *("-kernel", kernel, "-initrd", initrd),
        *("-append", "root=/dev/vda rw console=ttyS0 kestrel_test"),
    ]
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, encoding="utf-8", errors="replace", **pipes) as qemu:
        yield from qemu.stdout


def main():
    if missing := [package for name, package in PROGRAMS.items() if not shutil.which(name)]:
        sys.exit(f"First: apt-get install {' '.join(missing)}")
    if os.geteuid() or platform.machine() != "x86_64" or sys.version_info[:2] != (3, 11):
        sys.exit("Building the image takes root, x86-64 and Python 3.11, which Debian 12 has.")
    passed = False
    for line in boot(*build_image()):
        print(line, end="", flush=True)
        passed |= line.strip() == "Both boots passed."
    if not passed:
        sys.exit(f"Failed. The guest's console is in {BUILD / 'console.log'}.")


main()
