"""The units under a real systemd, in a virtual machine with no network device."""
