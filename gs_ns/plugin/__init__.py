"""The quark-gs method for nerfstudio."""
