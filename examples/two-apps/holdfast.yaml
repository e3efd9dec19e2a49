# Two instances of one app, each with its own user, port and nightly job. For Debian, as root.
modules:
  - {use: app, as: shop, vars: {port: 8001}}
  - {use: app, as: blog, vars: {port: 8002, greeting: Latest posts}}
