// Package config has only tests: they load and write executor.Config with the real
// viper, YAML, TOML and environment libraries.
package config
