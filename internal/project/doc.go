// Package project holds the tests of the repository as a whole: its import
// rules, its manual, and its use from another module.
package project
