# yaml-language-server: $schema=kestrel.schema.json
mode: paper
