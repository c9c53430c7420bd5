# shellcheck shell=bash

# add_program ROOT FILE NAME: copies a program and its libraries into an image's files.
add_program() {
    install -D -- "$2" "$1/usr/bin/$3"
    ldd -- "$2" | awk '$2 == "=>" { print $3 } $1 ~ /^\// { print $1 }' |
        while read -r library; do install -D "$library" "$1$library"; done
}
