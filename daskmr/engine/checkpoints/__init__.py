"""``checkpoint=``, in the driver. ``runtime/saving.py`` has the part that tasks play.

``resuming.py`` decides, for each stage, which saved tasks this run can use. ``grounds.py`` says
what a stage's answer rests on, and ``folder.py`` owns the files and the lock.
"""
