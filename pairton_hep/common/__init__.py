"""What every part uses: errors, validated settings, threads and files."""
