# Add these two provisioners to your own build, after the driver is installed and the instance has rebooted.
# Any exit code but 0 fails the build, so a broken image is never published.
source "null" "your_gpu_instance" {
  communicator = "none"
}

build {
  sources = ["source.null.your_gpu_instance"]

  provisioner "file" {
    source      = "build/selftest-slim"
    destination = "/tmp/selftest"
  }

  provisioner "shell" {
    inline = [
      "sudo install /tmp/selftest /usr/local/bin/selftest",
      "/usr/local/bin/selftest --wait --budget 5m",
    ]
  }
}
