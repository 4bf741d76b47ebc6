# Runs in the virtual machine at each boot. The second follows a reboot with a position open.
cd /opt/harness
systemctl --version | head -n 1
check() {
    /opt/kestrel/bin/python -m pytest -v --tb=short -p no:cacheprovider --color=no --noconftest \
        -p tests.systemd.at_once --no-summary --durations=5 "tests/systemd/guest.py::$1" && return
    journalctl --no-pager -b -u 'kestrel*' -n 300
    return 1
}
if [ ! -e rebooted ]; then
    touch rebooted
    check TestFirstBoot && touch passed
    systemctl reboot
else
    check TestAfterReboot && [ -e passed ] && echo 'Both boots passed.'
    systemctl poweroff
fi
