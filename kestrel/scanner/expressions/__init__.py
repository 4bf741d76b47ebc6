"""The language of custom playbooks: parsed against an allow-list, and never executed."""
