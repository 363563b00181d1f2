"""mrjob's file systems, of which its runners for one machine have only ``local``."""
