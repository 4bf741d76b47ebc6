"""A Debian disk image with this checkout installed. Debian and the wheels are kept between runs."""

import hashlib
import shutil
import subprocess
import sys

from tests.systemd.manual import ROOT, set_up_steps

BUILD = ROOT / "build/systemd"
PACKAGES = "systemd-sysv,udev,dbus,linux-image-cloud-amd64,python3-venv,procps,ca-certificates"
HARNESS = ("pytest", "cloudpickle")

_UNIT = """\
[Unit]
After=multi-user.target
[Service]
Type=exec
ExecStart=/bin/sh /opt/harness/tests/systemd/guest.sh
StandardOutput=tty
TTYPath=/dev/ttyS1
"""


def run(*command, **options):
    return subprocess.run(command, check=True, **options)


def build_image():
    """Returns the image, its kernel and its initrd."""
    pins = (ROOT / "constraints.txt").read_bytes() + (ROOT / "pyproject.toml").read_bytes()
    wheels = BUILD / f"wheels-{hashlib.sha256(pins).hexdigest()[:12]}"
    root, image = BUILD / "root", BUILD / "disk.img"
    _once(BUILD / "debian.tar", _bootstrap)
    _once(wheels, _fetch_wheels)
    _once(root, _unpack)
    _install(root, wheels)
    image.unlink(missing_ok=True)
    run("mkfs.ext4", "-q", "-d", root, image, "4G", stdout=subprocess.DEVNULL)
    return image, next(root.glob("boot/vmlinuz-*")), next(root.glob("boot/initrd.img-*"))


def _once(path, make):
    """Under another name until it is whole."""
    if not path.exists():
        print(f"Making {path.relative_to(ROOT)}", flush=True)
        BUILD.mkdir(parents=True, exist_ok=True)
        make(draft := path.with_name(f"draft-{path.name}"))
        draft.rename(path)


def _bootstrap(archive):
    run("mmdebstrap", "--variant=apt", f"--include={PACKAGES}", "bookworm", archive)


def _fetch_wheels(folder):
    wanted = ("-c", "constraints.txt", ".", "hatchling", *HARNESS)
    run(sys.executable, "-m", "pip", "wheel", "-q", "-w", folder, *wanted, cwd=ROOT)


def _unpack(root):
    root.mkdir(exist_ok=True)
    run("tar", "-xf", BUILD / "debian.tar", "-C", root)


def _install(root, wheels):
    """The manual's first step runs here, in a chroot, as an emulated machine would take long."""
    checkout, harness = root / "root/kestrel", root / "opt/harness"
    for folder in (checkout, harness, root / "wheels"):
        shutil.rmtree(folder, ignore_errors=True)
    shutil.copytree(wheels, root / "wheels")
    listing = run("git", "ls-files", "-zco", "--exclude-standard", cwd=ROOT, capture_output=True)
    for name in listing.stdout.decode().split("\0"):
        if (ROOT / name).is_file():
            (checkout / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, checkout / name)
    script = f"""cd /root/kestrel
        {set_up_steps()[0]}
        /opt/kestrel/bin/pip install --target /opt/harness {" ".join(HARNESS)}
        cp -r tests docs /opt/harness
        python3 -m compileall -q /opt/harness/tests"""
    offline = {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": "/wheels", "PIP_QUIET": "1"}
    run("chroot", root, "sh", "-ec", script, env={"PATH": "/usr/sbin:/usr/bin"} | offline)
    shutil.rmtree(root / "wheels")

    units = root / "etc/systemd/system"
    (units / "guest-test.service").write_text(_UNIT)
    (units / "guest-test.timer").write_text("[Timer]\nOnBootSec=1\nAccuracySec=1\n")
    run("chroot", root, "systemctl", "-q", "add-wants", "timers.target", "guest-test.timer")
    # Emulated, a start takes many times as long.
    (units / "kestrel@.service.d").mkdir(exist_ok=True)
    (units / "kestrel@.service.d/slow.conf").write_text("[Service]\nTimeoutStartSec=900\n")
