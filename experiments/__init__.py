"""Configs of single experiments (`get_config`) and of whole tables (`get_table`)."""
