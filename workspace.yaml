load_from:
  - python_module:
      module_name: conv_assets.definitions
      location_name: conv_assets
