"""Words that say nothing of what a campaign sells: function words of a few languages, and shop furniture."""

_LISTS = """
about after again all also am an and any are as at be because been before being between both but by can
could did do does don each even every few for from get had has have he her here him his how if in into is it
its just like ll may me more most much must my no nor not now of off on once only or other our out over own
per re same she should so some such than that the their them then there these they this those through to too
under until up us ve very via was we were what when where which while who why will with without would you
your yours
aber als auch auf aus bei das dass dem den der des die durch ein eine einem einen einer es für ihr ihre
im ist mit
nach nicht noch nur oder sich sie sind über um und uns vom von wie wir wird zu zum zur
au aux avec ce ces cette dans de du elle en est et il la le les ne nos notre nous ou par pas pour qu
que qui se sont sur un une vos votre vous al como con del el las lo los más para por su sus tu una
che dei della delle di gli le non più sono ao com da dos em mais na não os seu sua um uma
aan bij dat een het je met naar niet ook op te uw voor zijn
без вы да для до за из или как мы на не но от по при то что это
cookie cookies copyright javascript login privacy reserved rights click http https www html
"""
STOP_WORDS = sorted(set(_LISTS.split()))
