# A hardened web server on Debian. Put your own key in admin_keys before you apply it: passwords are turned off.
vars:
  admin: admin
  admin_keys: []               # each the whole line of a .pub file
  title: It works

modules: [base, web]
